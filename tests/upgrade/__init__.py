"""Shows that a later Transom carries on from the data folder of an earlier one."""
