session: ../sessions/restaurant.yaml
caller:
  - I'd like a table for three on Saturday at 6 pm.
  - {say: "Sorry, make that five people.", interrupt: 0.5}
answers:
  - when: [name, who]
    say: It's James Taylor.
  - when: [date, day, when]
    say: On Saturday.
  - when: [time, when]
    say: At 6 pm.
  - when: [how many, people, party, guest]
    say: Five people.
  - when: [phone, contact, reach]
    say: 617-555-0119.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: book_table
    with: {name: James Taylor, date: 2026-03-14, time: 18:00, party_size: 5, phone: 617-555-0119}
    times: 1
