instructions: >-
  You answer the phone for a dental clinic. Keep each reply to one or two short sentences.
  To make an appointment you need the patient's last name, the date and the time. A check-up costs $80.
clock: {now: "2026-03-10T10:00"}
audio:
  input:
    transcription:
      keywords: [check-up, hygienist]
tools:
  - name: free_times
    description: List the times that are free on a date.
    parameters:
      type: object
      properties:
        date: {type: string, format: date}
      required: [date]
    result: {free: ["09:30", "14:15"]}
  - name: make_appointment
    description: Make an appointment.
    parameters:
      type: object
      properties:
        last_name: {type: string}
        date: {type: string, format: date}
        time: {type: string, description: "24-hour time, HH:MM"}
      required: [last_name, date, time]
    result: {status: confirmed, room: 12}
