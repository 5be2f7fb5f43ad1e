session: ../sessions/clinic.yaml
caller:
  - What times are free tomorrow?
answers:
  - when: [date, day, when]
    say: Tomorrow.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: free_times
    with: {date: 2026-03-11}
  - says: 9:30 am
  - never_called: make_appointment
