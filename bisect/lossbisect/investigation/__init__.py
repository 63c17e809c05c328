"""The stages that the commands are made of. Each takes values and returns values.

resolve -> check the ends -> bisect -> confirm -> explain -> advise -> conclude
"""
