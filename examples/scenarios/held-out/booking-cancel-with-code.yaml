session: ../sessions/restaurant.yaml
caller:
  - Please cancel my booking, the code is 9062.
answers:
  - when: [code, reference]
    say: It's code 9062.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: cancel_booking
    with: {booking_code: "9062"}
    times: 1
  - never_called: book_table
