session: ../sessions/clinic.yaml
caller:
  - I'd like a check-up on March 18th at 9:30 am. My last name is Johnson.
answers:
  - when: [name, spell]
    say: Johnson.
  - when: [date, day, when]
    say: March 18th.
  - when: [time, when]
    say: At 9:30 am.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: make_appointment
    with: {last_name: Johnson, date: 2026-03-18, time: 09:30}
    times: 1
