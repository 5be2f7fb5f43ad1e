session: ../sessions/clinic.yaml
caller:
  - How much is a check-up?
expect:
  - says: 80
  - never_called: make_appointment
