"""What a line of source code looks like, in the common languages."""

import re

CODE_LINE = re.compile(
    r"(?m)^[ \t]*+(?:(?:def|class|if|elif|else|for|while|try|except|with)\b[ -~]*:|[ -~\t]*+(?<=[{}(])"
    r"|[ -~\t]*+(?<=[)\]}=+\w];)|(?:import|from \S+ import|package|return|#include|#define)\b[ -~]*"
    r"|[\w.\[\]]++(?: [-+:]?= [ -~]+|\([ -~]*\))|#!.*)$",
    re.ASCII,
)
