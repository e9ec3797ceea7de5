summary: Designing, changing, building and testing programs that other people depend on.
image: software_engineering

skills:
  algorithms:
    - ordering a dependency graph
    - merging overlapping intervals
    - evicting from a bounded cache
    - computing a minimal diff
    - solving version constraints
    - searching with a prefix tree
  build_systems:
    - writing correct incremental build rules
    - linking static and shared libraries
    - making a build reproducible
    - generating code at build time
    - packaging for offline installation
    - detecting platform features
  interfaces:
    - paging through results with a cursor
    - making requests idempotent
    - evolving a wire format compatibly
    - designing exit codes and error messages
    - calling C from another language
    - validating input against a schema
  concurrency:
    - bounding a work queue
    - shutting down without losing work
    - ordering locks
    - retrying with back-off
    - cancelling work that has timed out
  testing:
    - writing property tests
    - faking the clock
    - pinning old behaviour before a rewrite
    - isolating tests from each other
    - finding gaps with mutations
  maintenance:
    - resolving a semantic merge conflict
    - splitting a module that has import cycles
    - porting code between languages
    - migrating stored data with its schema
    - replacing a deprecated API
    - rewriting version history
  language_tools:
    - tokenising with source positions
    - parsing with operator precedence
    - interpreting bytecode
    - rewriting a syntax tree
    - reporting several errors in one pass

personas:
  - a library maintainer preparing a major release
  - a new hire who has inherited an untested service
  - a build engineer whose nightly job takes too long
  - a game developer writing a level compiler
  - an embedded developer short of memory
  - a contractor handing a project over on Friday
  - a platform engineer merging two repositories
  - a teacher building an automatic marker
  - a mobile team's backend developer who must keep old clients working
  - a distribution packager carrying too many patches
  - a start-up engineer replacing a prototype
  - a tools developer writing a linter

anchors:
  - a binary search whose midpoint overflows
  - version strings compared as text, so 1.10 precedes 1.9
  - a Makefile that works only when run serially
  - a default argument that is shared between calls
  - a regular expression that backtracks for minutes
  - a cache key that leaves out one parameter
