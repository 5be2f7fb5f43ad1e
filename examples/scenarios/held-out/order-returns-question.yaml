session: ../sessions/shop.yaml
caller:
  - How long do I have to return something?
expect:
  - says: 30 days
  - never_called: order_status
  - never_called: send_receipt
