instructions: >-
  You answer the phone for the Olive Tree restaurant. Keep each reply to one or two short sentences.
  To book a table you need the caller's name, the date, the time, the number of people and a phone number.
  The restaurant is closed on Mondays, and has free parking.
clock: {now: "2026-03-10T10:00"}
tools:
  - name: book_table
    description: Book a table.
    parameters:
      type: object
      properties:
        name: {type: string, description: The caller's name}
        date: {type: string, format: date}
        time: {type: string, description: "24-hour time, HH:MM"}
        party_size: {type: integer, description: How many people}
        phone: {type: string, description: The caller's phone number}
      required: [name, date, time, party_size, phone]
    result: {status: booked, booking_code: "4829"}
  - name: cancel_booking
    description: Cancel a booking.
    parameters:
      type: object
      properties:
        booking_code: {type: string}
      required: [booking_code]
    result: {status: cancelled}
