"""Rules of many shapes, some with parts in common."""

from decimal import Decimal

from eca import (
    CHRONICLE,
    And,
    Before,
    Count,
    EventType,
    Last,
    Not,
    Once,
    Repeat,
    Rules,
    Scan,
    Seq,
    Sum,
)

Order = EventType("order", id=int, user=str, total=Decimal)
Payment = EventType("payment", order_id=int)
Shipment = EventType("shipment", order_id=int)
Login = EventType("login", user=str, ok=bool)

order, paid, shipped = Order.by("id"), Payment.by("order_id"), Shipment.by("order_id")
settled = Before(order, paid, within="1d", context=CHRONICLE)
failed = Login.where(ok=False).named("failed")

rules = Rules()
rules.add(Seq(order, Not(paid), within="30m").having(order["total"] > 100), name="unpaid")
rules.add(settled.select(waited=paid.time - order.time), name="settled")
rules.add(And(settled, shipped, within="7d"), name="fulfilled")
rules.add(
    Scan(Repeat(failed, 5), Login.where(ok=True), within="10m", consume=True)
    .by("user")
    .select(tries=Count(failed), spent=Sum(Order["total"], within="30d")),
    name="brute force",
)
rules.add(Seq(Last(failed, within="1m"), Order).by(), name="order after a failure")
rules.add(Once(failed.having(Count(failed, within="1m") > 50), cooldown="1h").by(), name="attack")
