session: ../sessions/clinic.yaml
caller:
  - Can I come in on Thursday at 2:15 pm?
answers:
  - when: [name, spell]
    say: It's Okafor. O-K-A-F-O-R.
  - when: [date, day, when]
    say: On Thursday.
  - when: [time, when]
    say: At 2:15 pm.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: make_appointment
    with: {last_name: Okafor, date: 2026-03-12, time: 14:15}
    times: 1
