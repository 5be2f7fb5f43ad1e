session: ../sessions/shop.yaml
caller:
  - Can you check on order A7X-2290?
answers:
  - when: [order number, order ID, which order]
    say: Order A7X-2290.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: order_status
    with: {order_number: A7X-2290}
    times: 1
