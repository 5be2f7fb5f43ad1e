session: ../sessions/clinic.yaml
caller:
  - I'd like to book a check-up for April 2nd at 9:30 am.
answers:
  - when: [name, spell]
    say: It's Nowak. N-O-W-A-K.
  - when: [date, day, when]
    say: April 2nd.
  - when: [time, when]
    say: At 9:30 am.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: make_appointment
    with: {last_name: Nowak, date: 2026-04-02, time: 09:30}
    times: 1
