/* Has the assembler copy in the files that embedded.h declares, each with a zero after it. */
#define PAGE(body) ".incbin \"cmd/common/page/head.html\"\n.incbin \"" body "\"\n.byte 0\n"

// clang-format off
__asm__(".pushsection .rodata\n"
        ".globl report_page, compare_page, wandb_script\n"
        "report_page: " PAGE("cmd/train/log/report.html")
        "compare_page: " PAGE("cmd/compare/compare.html")
        "wandb_script: .incbin \"scripts/send_to_wandb.py\"\n.byte 0\n"
        ".popsection\n");
// clang-format on
