summary: Finding out why something that exists is wrong, and mending the cause.
image: debugging

skills:
  memory:
    - tracing a use after free
    - finding a leak
    - locating a buffer overrun
    - spotting an uninitialised read
    - diagnosing a stack overflow
    - reading a crash backtrace
  logic:
    - finding an off-by-one error
    - untangling shared mutable state
    - tracking down an integer overflow
    - correcting daylight-saving arithmetic
    - finding a swallowed error
    - noticing a stale cache
  races:
    - reproducing a race on demand
    - breaking a deadlock
    - finding a lost update
    - draining a blocked pipe
    - making a signal handler safe
  environment:
    - resolving a missing symbol
    - finding which of two installed versions is loaded
    - tracing system calls
    - exposing a dependence on the locale
    - following layered configuration
    - finding leaked file descriptors
  performance:
    - profiling a hot path
    - recognising quadratic behaviour
    - batching small reads and writes
    - bounding memory growth
    - finding repeated work
  isolation:
    - bisecting a history
    - shrinking a failing input
    - comparing two implementations
    - replaying recorded traffic
    - finding a dependence on test order
  forensics:
    - correlating logs whose clocks differ
    - recovering records from a damaged database
    - rebuilding events from a journal
    - finding lost commits
    - reading a hex dump

personas:
  - an on-call engineer whose service dies every night
  - a maintainer with a bug report and no reproduction
  - a student whose program fails only on the marker's machine
  - a tester who sees one failure in fifty runs
  - a developer whose upgrade broke something unrelated
  - a support engineer holding a customer's crash file
  - a trader's developer chasing a missing cent
  - a porter moving old code to a new compiler
  - a researcher whose job slows down as it runs
  - a team lead writing a post-mortem
  - a volunteer reviving an abandoned tool
  - a robotics engineer with a corrupt sensor log

anchors:
  - a counter of milliseconds that wraps after 49 days
  - a date format that uses the week-based year
  - a child process blocked on a full pipe
  - a check that the optimiser removes as undefined behaviour
  - a local file that shadows a standard module
  - a comparison function that is not transitive
  - a log that is still written after it was rotated away
