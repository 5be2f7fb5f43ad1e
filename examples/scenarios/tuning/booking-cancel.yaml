session: ../sessions/restaurant.yaml
caller:
  - I need to cancel my booking.
answers:
  - when: [code, reference]
    say: The code is 7351.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: cancel_booking
    with: {booking_code: "7351"}
    times: 1
  - never_called: book_table
