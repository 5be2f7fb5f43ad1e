session: ../sessions/restaurant.yaml
caller:
  - I'd like a table for two, please.
answers:
  - when: [name, who]
    say: My name is David Brown.
  - when: [date, day, when]
    say: This Friday.
  - when: [time, when]
    say: At 7:30 pm.
  - when: [how many, people, party, guest]
    say: Two people.
  - when: [phone, contact, reach]
    say: It's 212-555-0187.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: book_table
    with: {name: David Brown, date: 2026-03-13, time: 19:30, party_size: 2, phone: 212-555-0187}
    times: 1
