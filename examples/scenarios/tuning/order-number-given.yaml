session: ../sessions/shop.yaml
caller:
  - Where is my order? The order number is 58213.
answers:
  - when: [order number, order ID, which order]
    say: The order number is 58213.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: order_status
    with: {order_number: "58213"}
  - says: [March 13, Friday]
