from statemachine import State, StateChart


class CheckoutChart(StateChart):
    paying = State(initial=True)
    browsing = State()
    paid = State(final=True)
    expired = State(final=True)

    pay = paying.to(paid)
    leave = paying.to(browsing)
    back = browsing.to(paying)
    timeout = paying.to(expired)

    def on_enter_paying(self):
        self.send("timeout", delay="60s", send_id="payment")

    def on_exit_paying(self):
        self.cancel_event("payment")

    def on_pay(self, amount=0):
        self.model.amount += amount

    def on_enter_state(self, target):
        self.model.note += f"{target.id} "
