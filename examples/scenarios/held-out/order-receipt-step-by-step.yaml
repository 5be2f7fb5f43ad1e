session: ../sessions/shop.yaml
caller:
  - I need a copy of my receipt by email.
answers:
  - when: [order number, order ID, which order]
    say: The order number is 71546.
  - when: [email, e-mail]
    say: My email is tom.baker@example.org.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: send_receipt
    with: {order_number: "71546", email: tom.baker@example.org}
    times: 1
