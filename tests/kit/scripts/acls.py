"""Allows what each JSON line says, and waits until the broker lists it.

acls.py BROKERS

A line is [USER, RESOURCE, NAME, OPERATION], in the constants of Kafka.
A name that ends in * is a prefix.
"""

import json
import sys
import time

from confluent_kafka.admin import AclBinding, AclBindingFilter, AdminClient


def binding(user: str, resource: str, name: str, operation: str) -> AclBinding:
    pattern = "PREFIXED" if name.endswith("*") else "LITERAL"
    return AclBinding(resource, name.rstrip("*"), pattern, f"User:{user}", "*", operation, "ALLOW")


admin = AdminClient({"bootstrap.servers": sys.argv[1]})
wanted = {binding(*json.loads(line)) for line in sys.stdin}
for created in admin.create_acls(list(wanted)).values():
    created.result()
everything = AclBindingFilter("ANY", None, "ANY", None, None, "ANY", "ANY")
deadline = time.monotonic() + 30
while not wanted <= set(admin.describe_acls(everything).result()):
    assert time.monotonic() < deadline, "the broker does not list the ACLs"
    time.sleep(0.05)
