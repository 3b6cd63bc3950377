"""Every number that a judgement rests on, with its reason. They come from published reports.

Where two errors are possible, the choice is a late alarm over a false one.
"""

from typing import Final

# Time
WINDOW_S: Final = 10  # spans several training steps, so the gap between two is not idleness
SMOOTHING_S: Final = 5  # the time constant of the running means: the last WINDOW_S carry 86% of the weight
SWITCH_S: Final = 5  # a mean must stay across its threshold this long, so a periodic load keeps one state
SETTLE_S: Final = 3  # the first look rests on so little that it may be corrected
START_S: Final = 4  # a new job loads its weights first, and its first readings cover part of a sample
WAKE_S: Final = 2  # one short kernel in a notebook does not end `parked`
CLEAR_S: Final = 3  # nor does one odd sample end `stalled`, or the gap between two jobs make `free`
PHASE_S: Final = 1.5  # a summary counts a phase of 2 s, but not the gap between two training steps
PHASE_STEP_S: Final = 2.5  # samples further apart than this cannot time a phase

# Readings that cannot be true
POWER_OVER_LIMIT: Final = 1.25  # the limit holds on average, so a single reading can pass it
LIMIT_READINGS: Final = 5  # in a row, for a higher limit to be the card's; a false one can be repeated
MOST_POWER_W: Final = 2500  # for a card with neither a limit nor a rating
LEAST_POWER_W: Final = 1  # a card that answers draws more
FALSE_ZERO_POWER: Final = 0.5  # of full power. Copying from the host uses no SM, and drew 19% on an H200
FALSE_ZERO_TRAFFIC: Final = 5  # percent of the time; 2% came with 1.1% of the bandwidth on an H200
FALSE_ZERO_TENSOR: Final = 5  # percent; the tensor cores are part of the SMs
FALSE_IDLE_ACTIVITY: Final = 60  # of the SMs: so much work cannot hide from both utilisation and power

# stalled
STALL_S: Final = 10  # far longer than a wait for a slow peer, and an alarm within 20 s even on slow readings
STALL_SAMPLES: Final = 3  # two sparse samples may each have caught a short pause
STALL_REPEATS_S: Final = 65  # dcgm-exporter repeats a reading for 30 s, so this spans three
STALL_UTILIZATION: Final = 90  # a spinning kernel reads 100%, and about 95% on a GB10
STALL_MEMORY_TRAFFIC: Final = 1  # whole percent, and a kernel that polls a flag may round up to 1
STALL_ACTIVITY: Final = 1  # 1% of an H100's bandwidth is 33 GB/s, which is work; likewise of its tensor cores
STALL_ACTIVITY_PER_SM: Final = 0.25  # less with few SMs: one SM at work is 0.8% of the tensor cores at most
STALL_LEAST_ACTIVITY: Final = 0.2  # but never less than this, since polling a flag may round up to 0.1%
STALL_LINK_MIB_S: Final = 200  # a slow collective touches little memory, but it does move data
STALL_POWER: Final = 0.25  # of the card's full power: reported H100 hangs draw 14-22%
STALL_POWER_TO_STAY: Final = 0.30  # so that noise at the threshold does not end a stall
STALL_SM_ACTIVITY: Final = 30  # NCCL spins on at most 32 of an H100's 132 SMs
USUAL_PEAK_POWER: Final = 0.75  # of full power; for a card whose limit we know only from what it has drawn

# light and busy
LIGHT_UTILIZATION: Final = 50  # idle for more than half of the time
LIGHT_UTILIZATION_TO_STAY: Final = 60  # so that a load at the threshold keeps one state
# Without SM activity, power and memory traffic stand in for these two. Hangs draw up to 22% of full power.
LIGHT_ACTIVITY: Final = 30  # of the SMs and of memory bandwidth. NVIDIA doubts 50%, but decoding runs there
LIGHT_ACTIVITY_TO_STAY: Final = 38  # so that a load at the threshold keeps one state
SLOW_CLOCK: Final = 0.6  # of the top clock. A working card stays above it, unless something holds it down
SLOW_CLOCK_UTILIZATION: Final = 80  # with less to do, a card may choose a low clock
WORKING_POWER: Final = 0.35  # of full power, where utilisation is hidden: no large card idles this high

# parked and free
IDLE_UTILIZATION: Final = 1  # housekeeping rounds up to 1%
IDLE_UTILIZATION_TO_STAY: Final = 3  # so that noise at the threshold does not end `parked` or `free`
UNSEEN_UTILIZATION: Final = 85  # the most that an idle reading can miss: it covers 1/6 s or more
DESKTOP_UTILIZATION: Final = 30  # a compositor or a browser stays below this, and a game does not
UNLISTED_MIB: Final = 1200  # a plain desktop, or the reserve that old drivers count (912 MB on an A100)
UNLISTED_MIB_TO_STAY: Final = 1500  # so that opening a window does not end `free`
DESKTOP_MIB: Final = 3072  # more than that in graphics programs is a scene or a game

# hot and fault
HOT_C: Final = 90  # only where throttle reasons are not reported: cards slow down at 83-93°C
COOL_C: Final = 60  # some laptops set the software thermal flag on a card that is cooler than this
COOL_MEMORY_C: Final = 80  # but hot memory sets it too
SLOWDOWN_S: Final = 3  # the plain hardware slowdown flag also blinks when the clock or P-state changes
COOL_S: Final = 10  # a card at its thermal limit throttles on and off
XID_S: Final = 600  # long enough for an alert to fire and be seen; nothing tells us that the card is well

# A lock that does not hold
LOCK_S: Final = 5  # the clock takes time to switch, and the journal is written before the change
LOCK_MHZ: Final = 30  # two clock steps: the driver rounds a request
LOCK_W: Final = 1  # the driver rounds a request

# Growth of a process's memory
GROWTH_STEP_MIB: Final = 2  # the driver's page
GROWTH_SPACING_S: Final = 4  # allocations closer than this are one burst
GROWTH_STEPS: Final = 4  # a start-up has fewer phases: context, weights, first step
GROWTH_S: Final = 15  # a shorter climb is a model loading
GROWTH_PATIENCE: Final = 3  # a pause of this many usual pauses ends the climb
GROWTH_SWING_S: Final = 300  # memory given back twice within this time may simply be taken again

# Whose memory it is, and when it is full
OWNER_SHARE: Final = 0.015  # of a GPU's memory: less would not fill one cell of a chart
STRAY_MIB: Final = 1200  # a CUDA context with nothing in it takes 300-800 MiB, and NCCL adds to that
STRAY_SHARE: Final = 0.5  # of what the rank holds on its own GPU, so that one that is starting has no stray
FULL_SHARE: Final = 0.95  # the next large allocation is likely to fail
FULL_SHARE_TO_STAY: Final = 0.90  # so that a job that hovers at the limit is reported once
FULL_RECENT_S: Final = 10  # a job that runs out takes some seconds to print its error and leave
FULL_GROWTH_S: Final = 30  # growth is measured over this long, or up to twice as long
FULL_LEAP_SHARE: Final = 0.05  # of the memory: enough to take a GPU from not full to full
