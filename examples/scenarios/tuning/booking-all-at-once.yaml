session: ../sessions/restaurant.yaml
caller:
  - This is Sarah Miller. I'd like a table for four on March 14th at 7 pm. My phone number is 415-555-0132.
answers:
  - when: [name, who]
    say: Sarah Miller.
  - when: [date, day, when]
    say: March 14th.
  - when: [time, when]
    say: At 7 pm.
  - when: [how many, people, party, guest]
    say: Four people.
  - when: [phone, contact, reach]
    say: 415-555-0132.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: book_table
    with: {name: Sarah Miller, date: 2026-03-14, time: 19:00, party_size: 4, phone: 415-555-0132}
    times: 1
  - says: 4829
