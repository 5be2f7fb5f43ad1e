# Who answers the phone: see docs/phone.md. Give it to the gateways as --phone-file.
session:
  instructions: You answer the phone at the Blue Door restaurant. Keep each reply to one short sentence.
greeting: Blue Door, how can I help?
keypad: true

numbers:
  "+1 202 555 0142":
    session:
      instructions: You answer the Blue Door's line for suppliers. Keep each reply to one short sentence.
    greeting: Blue Door deliveries, how can I help?
    hang_up: true
    transfers:
      kitchen:
        to: "+1 202 555 0143"
        description: For anything about today's order.
