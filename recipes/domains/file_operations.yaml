summary: Finding, reshaping, packing and protecting files and folder trees.
image: file_operations

skills:
  searching:
    - selecting files by age, size and mode
    - handling names with spaces and newlines
    - applying ignore patterns
    - telling file types by content
    - walking a tree that has link cycles
    - searching inside compressed files
  organising:
    - renaming in bulk without collisions
    - replacing duplicates with hard links
    - filing by embedded dates
    - repairing relative symbolic links
    - applying a retention schedule
    - merging trees that disagree
  archiving:
    - making byte-identical archives
    - unpacking nested archives
    - salvaging a damaged archive
    - splitting and rejoining volumes
    - restoring from incremental backups
    - keeping modes and times through a copy
  formats:
    - converting legacy character encodings
    - normalising line endings
    - reading fixed-layout binary records
    - carving files out of a raw image
    - editing structured configuration in place
    - reading metadata from file headers
  integrity:
    - writing and checking checksum manifests
    - replacing a file atomically
    - locking against a second writer
    - resuming an interrupted copy
    - accounting for sparse files
  synchronising:
    - comparing two trees
    - mirroring with exclusions
    - applying patches that no longer fit
    - reacting to new files in a drop folder
    - planning changes as a dry run

personas:
  - an archivist taking in a donor's old disks
  - a photographer with three overlapping backups
  - a paralegal assembling documents for disclosure
  - a lab manager whose instrument share is full
  - a release manager checking what ships
  - a sound editor sorting session files
  - a translator given files in five encodings
  - a records officer applying a retention rule
  - a web editor moving a twenty-year-old site

anchors:
  - a clean-up script that meets an empty variable
  - two names that differ only in Unicode normalisation
  - a trailing slash that makes a mirror one level too deep
  - a zip file whose names are in an old code page
  - a backup that quietly turns hard links into copies
