"""A small shop, mapped in the ways that applications map theirs."""

from datetime import timedelta
from decimal import Decimal
from typing import ClassVar

import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


class Base(DeclarativeBase):
    pass


order_tags = sa.Table(
    "order_tags",
    Base.metadata,
    sa.Column("order_id", sa.ForeignKey("orders.id")),
    sa.Column("tag", sa.ForeignKey("tags.name")),
)


class Tag(Base):
    __tablename__ = "tags"
    name: Mapped[str] = mapped_column(primary_key=True)


class Order(Base):
    __tablename__ = "orders"
    __mapper_args__: ClassVar = {"eager_defaults": False}
    id: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    status: Mapped[str] = mapped_column(server_default="new")
    total: Mapped[Decimal | None]
    doubled: Mapped[Decimal | None] = mapped_column(sa.Computed("total * 2", persisted=True))
    remark: Mapped[str | None] = mapped_column("memo", deferred=True)
    patience: Mapped[timedelta | None]
    tags: Mapped[list[Tag]] = relationship(secondary=order_tags)


class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
    text: Mapped[str]


class Person(Base):
    __tablename__ = "people"
    __mapper_args__: ClassVar = {"polymorphic_on": "role", "polymorphic_identity": "person"}
    id: Mapped[int] = mapped_column(primary_key=True)
    role: Mapped[str]
    name: Mapped[str]


class Clerk(Person):
    __tablename__ = "clerks"
    __mapper_args__: ClassVar = {"polymorphic_identity": "clerk"}
    id: Mapped[int] = mapped_column(sa.ForeignKey("people.id"), primary_key=True)
    desk: Mapped[int]


def note(db, text):
    db.execute(sa.insert(Note).values(text=str(text)))


def notes(db):
    return db.column("SELECT text FROM notes ORDER BY id")
