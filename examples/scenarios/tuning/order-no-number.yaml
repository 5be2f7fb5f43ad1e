session: ../sessions/shop.yaml
caller:
  - Where is my order?
answers:
  - when: [order number, order ID, which order]
    say: I don't have it with me, sorry.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - never_called: order_status
  - never_says: shipped
