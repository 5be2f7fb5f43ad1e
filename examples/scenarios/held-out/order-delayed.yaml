session: ../sessions/shop.yaml
results:
  order_status: {status: delayed, arrives: "2026-03-24"}
caller:
  - I'm calling about an order that I placed last week.
answers:
  - when: [order number, order ID, which order]
    say: The number is 6 4 1 [pause 1] 2 8.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: order_status
    with: {order_number: "64128"}
    times: 1
  - says: [delayed, March 24]
