session: ../sessions/shop.yaml
caller:
  - Hi, my package hasn't arrived yet.
answers:
  - when: [order number, order ID, which order]
    say: It's order number 90417.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: order_status
    with: {order_number: "90417"}
    times: 1
  - says: [shipped, March 13]
