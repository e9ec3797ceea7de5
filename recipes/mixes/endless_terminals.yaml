# The three axes of Endless Terminals, each uniform and independent: everyday jobs, with no domains or fixtures.
axes:
  task_complexity: [one_command, two_or_three, three_or_four, sequential, parallel, five_to_ten]
  category:
    - laying out a folder tree
    - renaming many files
    - finding files by their properties
    - removing duplicate files
    - managing links
    - packing and unpacking archives
    - choosing compression
    - checking checksums
    - making and restoring backups
    - mirroring folders
    - reporting disk use
    - clearing out old files
    - searching text
    - editing text in place
    - sorting and counting lines
    - cutting and joining columns
    - comparing and patching files
    - converting encodings
    - filling in text templates
    - summarising logs
    - rotating logs
    - extracting events from logs
    - editing JSON
    - editing YAML
    - editing INI and TOML files
    - querying XML
    - cleaning CSV files
    - managing environment files
    - setting up a shell profile
    - making git commits and tags
    - merging git branches
    - searching git history
    - writing git hooks
    - creating Python environments
    - installing packages from local files
    - auditing dependency lists
    - inspecting installed packages
    - setting file modes
    - auditing permissions
    - checking account and group lists
    - finding and stopping processes
    - running background jobs
    - writing schedules
    - measuring resource use
    - inspecting local ports
    - calling a local HTTP API
    - serving files over HTTP
    - calculating network addresses
    - managing SSH keys
    - making certificates
    - encrypting and signing files
    - creating a SQLite database
    - querying a SQLite database
    - importing and exporting tables
    - migrating a schema
    - writing a Makefile
    - compiling a small program
    - preparing a release
    - repairing a shell script
    - writing a small command-line tool
    - calculating with dates
    - generating documentation
  persona:
    - a web developer launching a site
    - a web developer tidying an old project
    - a system administrator retiring a server
    - a system administrator preparing for an audit
    - a data analyst closing the quarter
    - a data analyst checking a new export
    - a student handing in coursework
    - a student joining a lab
    - a release manager cutting a hotfix
    - a release manager archiving old versions
    - a support engineer answering an escalation
    - a support engineer collecting diagnostics
    - a researcher publishing a data set
    - a researcher repeating an experiment
    - a security analyst reviewing access
    - a security analyst following up an alert
    - a tester preparing test data
    - a tester sorting failed runs
    - a technical writer reorganising a manual
    - a technical writer checking its examples
    - a database administrator rehearsing a restore
    - a database administrator cleaning up after an import
    - a network technician documenting an office
    - a network technician tracing an outage
    - a teacher setting up a class
    - a teacher collecting assignments
    - a librarian updating a catalogue
    - a librarian preserving a collection
    - an accountant matching invoices
    - an accountant filing a year of records
    - a journalist sifting released documents
    - a journalist checking a figure
    - a translator merging string files
    - a translator delivering a job
    - a game developer packing assets
    - a game developer reading crash reports
    - an open-source maintainer reviewing a contribution
    - an open-source maintainer handing over a project
    - a machine learning engineer splitting a data set
    - a machine learning engineer comparing training runs
    - an embedded developer assembling firmware
    - an embedded developer reading device logs
    - a shop owner updating prices
    - a shop owner taking stock
    - a photographer delivering a shoot
    - a photographer freeing disk space
    - an on-call engineer ending a shift
    - an on-call engineer undoing a bad change
    - a consultant surveying a client's system
    - a consultant automating a chore
    - a volunteer keeping a club's records
    - a volunteer organising an event
    - a home-lab owner moving to a new machine
    - a home-lab owner scheduling backups

meanings:
  task_complexity:
    one_command: One well-chosen command does it.
    two_or_three: It takes two or three commands.
    three_or_four: It takes three or four commands.
    sequential: It has several steps, each of which needs the result of the one before.
    parallel: It has several steps that can be done in any order.
    five_to_ten: It takes between five and ten commands.
