"""What the shop's tools return."""

from typing import Literal

from pydantic import BaseModel

OrderStatus = Literal["paid", "shipped", "delivered"]


class Order(BaseModel):
    id: str
    customer_id: str
    status: OrderStatus
    items: list[str]
    address: str
    total_cents: int
    refunded_cents: int


class OrderHistory(Order):
    refunds_cents: list[int]
    messages: list[str]


class Refund(BaseModel):
    refund_id: int
    order_id: str
    cents: int
    refundable_cents: int


class Receipt(BaseModel):
    message_id: int
    customer_id: str
