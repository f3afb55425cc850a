"""The view under a VM. The file's name puts it in the lab of the VM's other tests, which has booted one."""

import pytest
from backends import Machine
from test_view_files import check_another_kind_of_guest


@pytest.mark.slow
def test_a_vm_gets_the_same_files(anyone):
    check_another_kind_of_guest(anyone, Machine)
