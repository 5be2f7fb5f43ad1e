instructions: >-
  You take prescription refills for the {{branch}} pharmacy. Keep each reply to one short sentence.
  First verify the caller, for which you need their date of birth.
  Once they are verified, ask which medicine they need, and order the refill.
variables: {branch: Elm Street}
greeting: "{{branch}} pharmacy. This call is recorded. How can I help?"
outbound_greeting: "This is the {{branch}} pharmacy, about your prescription. This call is recorded. How can I help?"
# Anybody may hear a voicemail, so it names no medicine.
voicemail: "This is the {{branch}} pharmacy. Please call us back. Thank you."
knowledge: [policies.md]

tools:
  - name: verify_patient
    description: Verify who the caller is.
    parameters:
      type: object
      properties:
        date_of_birth: {type: string, format: date}
        # The server asks for the PIN, and the caller keys it in. No model, event or record has it.
        pin: {type: string, title: PIN, secret: true, minLength: 4, maxLength: 4}
      required: [date_of_birth, pin]
    http: {url: "http://127.0.0.1:3000/verify_patient", timeout_s: 8}
    sets: [patient]
    max_tries: 3
    fallback: {say: "Sorry, I could not verify you. Please come to the counter.", hang_up: true}
    result: {verified: true, patient: P-1042}

  - name: order_refill
    description: Order a refill of one of the caller's medicines.
    requires: [patient]
    parameters:
      type: object
      properties:
        medicine: {type: string}
      required: [medicine]
    confirm: always
    say: "A refill of {medicine}. Shall I order it?"
    http: {url: "http://127.0.0.1:3000/order_refill", timeout_s: 8}
    fallback: {say: "Sorry, I cannot reach our orders. Please call again later."}
    result: {status: ordered, ready: tomorrow}

transfers:
  pharmacist: {to: "+1 202 555 0111", description: For a caller who wants to speak to a pharmacist or a person., warm: true}

hand_off:
  billing: For questions about a bill, an invoice or a payment.

outcome:
  result: [refilled, not_verified, billing, informed]
