#include "backend/ssh/helper/helper.h"

int main(int argc, char **argv)
{
    return argc == 2 && strcmp(argv[1], "remote") == 0 ? far_main() : helper_main(near_serve);
}
