/* Files that the program carries as text. */
#pragma once

/* The two pages, each after cmd/common/page/head.html; and scripts/send_to_wandb.py. */
extern const char report_page[], compare_page[], wandb_script[];
