summary: Running services and keeping them healthy, as a user without root.
image: system_administration

skills:
  services:
    - supervising a process that crashes
    - ordering start-up by readiness
    - reloading without dropping requests
    - clearing stale lock files
    - forwarding signals to children
    - setting resource limits
  networking:
    - configuring a reverse proxy
    - serving TLS from a private authority
    - forwarding ports
    - finding what holds a port
    - balancing between healthy backends
    - planning subnets
  configuration:
    - rendering settings for each environment
    - detecting drift
    - making a change safe to repeat
    - validating before applying
    - managing SSH keys and options
  storage:
    - rotating logs
    - finding what fills a disk
    - proving that a backup restores
    - pruning old snapshots
    - setting permissions for a shared folder
  deployment:
    - switching releases atomically
    - rolling back after a failed health check
    - deploying from a git hook
    - running a local package mirror
    - migrating data during a release
  monitoring:
    - reading process state from /proc
    - exporting metrics
    - alerting without flapping
    - computing availability from logs
    - summarising errors by cause
  automation:
    - writing schedules that do not overlap
    - cleaning up with traps
    - parsing a script's options
    - running jobs in parallel with a limit
    - scripting an interactive program

personas:
  - a school's part-time administrator
  - a reliability engineer after a noisy night of pages
  - a hobbyist hosting services for friends
  - a cluster user with no root and a deadline
  - a release engineer replacing a manual checklist
  - a hosting technician moving a customer's site
  - an operator taking over from a colleague who has left
  - a network engineer testing a change before the window
  - a museum technician keeping kiosks alive
  - a charity's volunteer who has never tried the backups
  - a developer setting up a staging copy
  - a compliance lead who needs proof of log retention
  - a factory engineer with a gateway that keeps restarting
  - a game server host expecting a busy weekend
  - a newsroom operator preparing for election night
  - a research group's data steward near a quota
  - a support engineer reproducing a customer's set-up
  - a build farm's keeper with stuck workers

anchors:
  - a scheduled job that lacks the PATH of a login shell
  - a proxy rule whose trailing slash changes the path
  - an intermediate certificate that the server does not send
  - a deleted file that a process still holds open
  - a process id file that now names another process
