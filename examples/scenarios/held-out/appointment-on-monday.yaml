session: ../sessions/clinic.yaml
caller:
  - Hi, my last name is Roberts, and I'd like an appointment on Monday.
answers:
  - when: [name, spell]
    say: Roberts.
  - when: [date, day, when]
    say: On Monday.
  - when: [time, when]
    say: At 2:15 pm.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: make_appointment
    with: {last_name: Roberts, date: 2026-03-16, time: 14:15}
    times: 1
