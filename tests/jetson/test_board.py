"""The trees are written out from NVIDIA's layout. None was recorded on a board."""

from dmcep.jetson.board import this_board
from dmcep.jetson.telemetry import read_telemetry, sampling_power

THERMAL, HWMON = "sys/class/thermal", "sys/class/hwmon"
ORIN = {
    "proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
    "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic",
    "var/lib/nvpmodel/status": "pmode:0002",
    "etc/nvpmodel.conf": "< POWER_MODEL ID=0 NAME=15W >\n< POWER_MODEL ID=2 NAME=MAXN_SUPER >",
    "sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq": 1728000,
    "sys/class/devfreq/17000000.gpu/cur_freq": 1020000000,
    "sys/class/devfreq/15480000.nvdec/cur_freq": 2000000000,
    f"{THERMAL}/thermal_zone0/temp": 61500,
    f"{THERMAL}/thermal_zone1/temp": "",
    f"{THERMAL}/cooling_device0/type": "pwm-fan",
    f"{THERMAL}/cooling_device0/cur_state": 2,
    f"{THERMAL}/cooling_device1/type": "devfreq-17000000.gpu",
    f"{THERMAL}/cooling_device1/cur_state": 0,
    f"{HWMON}/hwmon3/oc3_event_cnt": 7,
}


def tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


def rails(chip, **milliamps):
    return {
        f"{HWMON}/{chip}/{name}": value
        for n, (label, current) in enumerate(milliamps.items(), 1)
        for name, value in (
            (f"in{n}_label", label),
            (f"in{n}_input", 5000),
            (f"curr{n}_input", current),
        )
    }


def test_an_orin_nano_is_named_and_its_rails_are_not_counted_twice(tmp_path):
    root = tree(tmp_path, ORIN | rails("hwmon1", VDD_IN=2000, VDD_CPU_GPU_CV=700, VDD_SOC=400))
    assert str(this_board(root)).endswith("Kit, Jetson Linux 36.4.3, power mode MAXN_SUPER")
    reading = read_telemetry(root)
    assert (reading.cpu_mhz, reading.gpu_mhz, reading.hottest_c) == (1728, 1020, 61.5)
    assert (reading.power_w, reading.throttled_by, reading.over_current_events) == (10, (), 7)
    tree(root, {f"{THERMAL}/cooling_device1/cur_state": 3})
    assert read_telemetry(root).throttled_by == ("devfreq-17000000.gpu",)


def test_an_agx_orins_three_rails_add_up(tmp_path):
    main = rails("hwmon1", VDD_GPU_SOC=2000, VDD_CPU_CV=400, VIN_SYS_5V0=600)
    with sampling_power(tree(tmp_path, main | rails("hwmon2", VDDQ_VDD2_1V8AO=200))) as watts:
        pass
    assert set(watts) == {15}


def test_another_machine_is_no_board_and_gives_no_power(tmp_path):
    root = tree(tmp_path, {"proc/device-tree/model": "Raspberry Pi 5"} | rails("h", VDD_CPU_CV=1))
    assert (this_board(root), read_telemetry(root).power_w) == (None, None)
