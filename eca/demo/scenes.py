"""What happens in the shop, as the plain SQL of any client."""

from collections.abc import Callable
from dataclasses import dataclass

from eca.demo import shop


@dataclass(frozen=True)
class Scene:
    title: str
    action: Callable[..., None]  # of the rule that is to fire
    statements: tuple[str, ...]
    quiet_seconds: float = 0  # for which nothing more is written


_FAILED_LOGIN = """SELECT eca.emit('login', '{"account": "cem", "ok": false}')"""

SCENES = (
    Scene(
        "Two orders are placed, and only one is paid",
        shop.remind_unpaid,
        (
            "INSERT INTO orders VALUES (1, 'ann', 120.00), (2, 'bob', 35.50)",
            "INSERT INTO payments VALUES (1, 120.00)",
        ),
        quiet_seconds=3,
    ),
    Scene(
        "A card is charged twice",
        shop.refund_double_charge,
        ("INSERT INTO payments VALUES (2, 35.50)", "INSERT INTO payments VALUES (2, 35.50)"),
    ),
    Scene(
        "A customer keeps ordering, and is thanked only once",
        shop.thank_big_spender,
        (
            "INSERT INTO orders VALUES (3, 'ann', 399.99), (4, 'ann', 80.00)",
            "INSERT INTO payments VALUES (3, 399.99), (4, 80.00)",
        ),
    ),
    Scene(
        "Someone guesses at a password",
        shop.lock_account,
        (f"{_FAILED_LOGIN} FROM generate_series(1, 7)",),
    ),
)
