"""`ccl finetune`: its flags, its run and its folder."""
