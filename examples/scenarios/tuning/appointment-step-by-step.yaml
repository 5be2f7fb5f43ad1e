session: ../sessions/clinic.yaml
caller:
  - I need to see the dentist.
answers:
  - when: [name, spell]
    say: My last name is Anderson.
  - when: [date, day, when]
    say: On March 25th.
  - when: [time, when]
    say: At 9:30 am.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: make_appointment
    with: {last_name: Anderson, date: 2026-03-25, time: 09:30}
    times: 1
