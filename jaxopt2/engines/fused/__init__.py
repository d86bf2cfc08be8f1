"""The fused engine: a small compiler from a trial's loop to one native kernel.

graph       jaxpr -> a flat graph over few operations
schedule    which arrays are stored, for how long, and which values all lanes share
emit        graph -> LLVM IR, through the rules in `operations`, for any layout
layout      how arrays and loops map onto hardware; `cpu` and `gpu` add the kernel around it
"""
