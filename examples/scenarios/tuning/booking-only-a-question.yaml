session: ../sessions/restaurant.yaml
caller:
  - Are you open on Mondays?
expect:
  - says: [closed, not open]
  - never_called: book_table
