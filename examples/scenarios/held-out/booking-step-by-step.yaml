session: ../sessions/restaurant.yaml
caller:
  - Hello, I want to make a reservation.
answers:
  - when: [name, who]
    say: My name is Laura Green.
  - when: [date, day, when]
    say: On March 20th.
  - when: [time, when]
    say: At 6:45 pm.
  - when: [how many, people, party, guest]
    say: Three people.
  - when: [phone, contact, reach]
    say: You can reach me on 503-555-0164.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: book_table
    with: {name: Laura Green, date: 2026-03-20, time: 18:45, party_size: 3, phone: 503-555-0164}
    times: 1
