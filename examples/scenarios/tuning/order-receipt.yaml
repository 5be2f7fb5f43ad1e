session: ../sessions/shop.yaml
caller:
  - Could you send me the receipt for order 33872?
answers:
  - when: [order number, order ID, which order]
    say: Order 33872.
  - when: [email, e-mail]
    say: It's ann.lee@example.com.
  - when: [correct, right, confirm, shall I, should I, like me to, proceed, go ahead]
    say: Yes, please.
expect:
  - called: send_receipt
    with: {order_number: "33872", email: ann.lee@example.com}
    times: 1
