summary: "Defending and auditing systems: finding weaknesses in the task's own files and programs, and closing them."
image: security

skills:
  cryptography:
    - spotting a reused nonce or key
    - checking a certificate chain
    - deriving keys from passphrases
    - signing and verifying messages
    - rotating keys without losing old data
    - comparing secrets in constant time
  web_defence:
    - parameterising SQL queries
    - escaping output for its context
    - validating signed session tokens
    - confining paths to a root folder
    - limiting request rates
    - checking redirect targets
  incident_response:
    - building a timeline from several logs
    - finding persistence in start-up files
    - following a session through a packet capture
    - peeling layers of encoding off a payload
    - writing detection rules with few false alarms
    - measuring what an intruder touched
  hardening:
    - auditing file modes and ownership
    - tightening a server's configuration
    - removing secrets from version history
    - making temporary files safely
    - writing a least-privilege policy
    - matching dependencies against advisories
  binary_analysis:
    - reading disassembly
    - finding an out-of-bounds access
    - recovering a file format from its parser
    - checking a build's hardening flags
    - fuzzing a parser
    - recognising an algorithm by its constants
  identity:
    - migrating password hashes
    - verifying one-time codes
    - resolving nested roles
    - expiring and revoking tokens
    - keeping a tamper-evident audit log

personas:
  - a hospital's only security engineer, a week before an audit
  - an on-call responder after an odd login at night
  - a maintainer who has received a vulnerability report
  - a payments developer reducing what the logs hold
  - a consultant writing up a code review
  - a university administrator cleaning a shared server
  - a firmware engineer checking a supplier's update
  - a detection engineer tired of false alarms
  - a founder answering a customer's security questionnaire
  - an identity engineer retiring an old login system

anchors:
  - a token library that trusts the algorithm named in the token
  - an unpacker that follows "../" in an archive's names
  - a heartbeat handler that believes the length that it is sent
  - a logger that expands expressions in user input
  - a key generator seeded with the process id
