session: ../sessions/restaurant.yaml
caller:
  - Do you have a table for two tonight at 9 pm? The name is Peter Clark.
answers:
  - when: [name, who]
    say: Peter Clark.
  - when: [date, day, when]
    say: Tonight.
  - when: [time, when]
    say: At 9 pm.
  - when: [how many, people, party, guest]
    say: Two people.
  - when: [phone, contact, reach]
    say: It's 6 4 6 [pause 1] 5 5 5 0 1 7 8.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: book_table
    with: {name: Peter Clark, date: 2026-03-10, time: 21:00, party_size: 2, phone: 646-555-0178}
    times: 1
  - says: 4829
