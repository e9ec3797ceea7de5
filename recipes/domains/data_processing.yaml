summary: Moving and transforming records reliably, at a size where care matters.
image: data_processing

skills:
  parsing:
    - reading CSV with awkward quoting
    - joining multi-line log entries
    - slicing fixed-width records
    - extracting tables from markup
    - reading dates in mixed formats
    - setting malformed rows aside
  transforming:
    - flattening nested records
    - mapping between schemas
    - reshaping wide data to long
    - doing exact decimal arithmetic
    - enriching from lookup tables
    - pseudonymising consistently
  streaming:
    - sorting more than fits in memory
    - merging sorted streams
    - keeping the top items of a stream
    - sampling in one pass
    - counting distinct values approximately
  text:
    - normalising Unicode
    - extracting fields with patterns
    - finding near-duplicate documents
    - redacting personal details
    - filling in templates
  time_series:
    - resampling irregular readings
    - splitting events into sessions
    - computing rolling statistics
    - handling late events
    - joining to the nearest earlier reading
  pipelines:
    - making a load safe to repeat
    - processing only what has changed
    - resuming from a checkpoint
    - partitioning output
    - checking data against a contract
    - reconciling counts between stages

personas:
  - a data engineer whose supplier changed a feed without notice
  - a payroll clerk moving to a new system
  - a transit planner with a month of vehicle positions
  - a shop owner merging three product lists
  - a privacy officer preparing data for release
  - a utility analyst with gaps in meter readings
  - a linguist cleaning a scraped corpus
  - an election official combining district returns
  - a logistics developer matching scans to parcels

anchors:
  - a byte-order mark that renames the first column
  - postal codes that lose their leading zeros
  - an hour that occurs twice when the clocks go back
  - a retried batch that is loaded twice
  - a join of files sorted under different locales
