session: ../sessions/restaurant.yaml
caller:
  - Hi, it's Emma Wilson. Can I book a table for six tomorrow at 8 pm?
answers:
  - when: [name, who]
    say: Emma Wilson.
  - when: [date, day, when]
    say: Tomorrow.
  - when: [time, when]
    say: At 8 pm.
  - when: [how many, people, party, guest]
    say: Six people.
  - when: [phone, contact, reach]
    say: My number is 3 1 2 [pause 1.2] 5 5 5 [pause 1] 0 1 4 6.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: book_table
    with: {name: Emma Wilson, date: 2026-03-11, time: 20:00, party_size: 6, phone: 312-555-0146}
    times: 1
