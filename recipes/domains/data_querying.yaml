summary: Getting exact answers out of databases, documents and graphs.
image: data_querying

skills:
  relational:
    - joining without multiplying rows
    - ranking with window functions
    - walking hierarchies with recursive queries
    - reasoning about NULL
    - finding gaps and runs
    - pivoting rows into columns
  documents:
    - reshaping nested JSON
    - selecting XML with namespaces
    - querying records whose shape varies
    - joining line-delimited files
    - searching full text with ranking
  graphs:
    - finding shortest paths under constraints
    - matching patterns in triples
    - detecting cycles
    - grouping connected records
    - ranking nodes by influence
  tuning:
    - reading a query plan
    - choosing a covering index
    - removing a query from a loop
    - paging by key
    - maintaining a summary table
  schema_discovery:
    - inferring undeclared foreign keys
    - finding orphaned rows
    - decoding status columns from examples
    - reconciling two schemas
    - checking which columns are unique
  temporal:
    - querying the state as of a date
    - joining on overlapping periods
    - building retention cohorts
    - bucketing across time zones
    - rebuilding state from an event log

personas:
  - a finance analyst whose totals differ from the ledger
  - a journalist with a database of public contracts
  - a librarian merging two catalogues
  - a support lead tracing one customer's history
  - a supply planner following parts through assemblies
  - a database administrator with one slow report
  - a genealogist with a tangled family graph
  - a product manager who doubts a dashboard

anchors:
  - a NOT IN that returns nothing because of one NULL
  - revenue doubled by a join to a table of addresses
  - an index ignored because its column is wrapped in a function
  - a BETWEEN on timestamps that loses the last day
  - large ids rounded by a JSON parser
