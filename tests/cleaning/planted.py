"""Invented personal data of every kind, with checksums worked out here as their standards describe."""

import string

WEIGHTS = (7, 9, 10, 5, 8, 4, 2, 1, 6, 3, 7, 9, 10, 5, 8, 4, 2)  # GB 11643


def digits(rng, count):
    return "".join(rng.choices(string.digits, k=count))


def letters(rng, count, alphabet=string.ascii_letters + string.digits):
    return "".join(rng.choices(alphabet, k=count))


def id_number(rng):
    birthday = f"{rng.randint(1950, 2020)}{rng.randint(1, 12):02}{rng.randint(1, 28):02}"
    body = rng.choice(["110105", "440304", "510107"]) + birthday + digits(rng, 3)
    return body + "10X98765432"[sum(int(digit) * weight for digit, weight in zip(body, WEIGHTS, strict=True)) % 11]


def card(rng):
    prefix, length = rng.choice([("622202", 19), ("621700", 19), ("6225", 16), ("4", 16), ("52", 16), ("37", 15)])
    body = prefix + digits(rng, length - len(prefix) - 1)
    total = sum(int(d) if n % 2 else (0, 2, 4, 6, 8, 1, 3, 5, 7, 9)[int(d)] for n, d in enumerate(reversed(body)))
    number, gap = body + str(-total % 10), rng.choice(["", " ", "-"])
    groups = (
        [number[:4], number[4:10], number[10:]] if length == 15 else [number[n : n + 4] for n in range(0, length, 4)]
    )
    return gap.join(groups)


def phone(rng):
    form = rng.choice(
        [
            *("138########", "199########", "+86 159 #### ####", "+86-177########", "186-####-####", "+8613#########"),
            *("010-6#######", "0755-8#######", "(021) 5### ####", "+1 415 555 ####", "(212) 555-####", "646-555-####"),
            *("+44 20 7946 ####", "+4915#########", "+33 6 ## ## ## ##", "+81-3-####-####", "020 7946 ####"),
        ]
    )
    number = "".join(digits(rng, 1) if char == "#" else char for char in form)
    return number.translate({code: code + 0xFEE0 for code in b"0123456789"}) if rng.random() < 0.1 else number


def email(rng):
    mailbox = rng.choice(["w.", "li_", "a+", "", "9"]) + letters(rng, 7, string.ascii_lowercase)
    return f"{mailbox}@{rng.choice(['example.com', 'mail.example.org', 'example.com.cn', '163.example.de'])}"


def ip_address(rng):
    if rng.random() < 0.2:
        return f"2408:{rng.randint(4096, 65535):x}:{rng.randint(1, 65535):x}::{rng.randint(4096, 65535):x}"
    return ".".join(map(str, [rng.choice([36, 47, 114, 220]), *(rng.randint(1, 254) for _ in range(3))]))


def api_key(rng):
    prefix, length = rng.choice(
        [("sk-", 48), ("sk-proj-", 60), ("sk-ant-api03-", 90), ("ghp_", 36), ("hf_", 34), ("AIza", 35), ("LTAI", 20)]
    )
    return "AKIA" + letters(rng, 16, string.ascii_uppercase) if rng.random() < 0.15 else prefix + letters(rng, length)


MAKERS = {
    "email": email,
    "phone": phone,
    "id_number": id_number,
    "bank_card": card,
    "ip_address": ip_address,
    "api_key": api_key,
}
SETTINGS = (
    "请记下{}以备后用。",
    "请记下 {} 以备后用。",
    "Please note {} for later.",
    "Please note:{},for later.",
    "（{}）",
    "{}",
)
