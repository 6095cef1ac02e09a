# This workflow has not yet been run.
name: ROS distributions

on: [push, pull_request]

permissions:
  contents: read

jobs:
  colcon:
    runs-on: ubuntu-latest
    timeout-minutes: 75
    strategy:
      fail-fast: false
      matrix:
        distribution: [humble, jazzy, lyrical]
    container:
      image: ros:${{ matrix.distribution }}
      options: --cap-add SYS_NICE --ulimit rtprio=99 --shm-size 1g
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          path: src/moh_ros
      - name: Install
        run: |
          apt-get update
          apt-get install -y libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0
          ln -s moh_ros/moh_interfaces src/
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install -y --from-paths src --ignore-src
          python3 -m venv --system-site-packages venv
          touch venv/COLCON_IGNORE
          venv/bin/pip install --upgrade pip
          venv/bin/pip install torch --index-url https://download.pytorch.org/whl/cpu
          venv/bin/pip install --only-deps './src/moh_ros[onnx,sim]'
      - name: Build
        run: |
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          venv/bin/python -m colcon build --base-paths src
      - name: Pour the milk
        run: |
          source install/setup.bash
          moh export demo --backend onnx
          ros2 launch moh_ros arm.launch.py task:=pour_milk episodes:=1 record:=rollouts
          ros2 bag info rollouts/*
          ros2 launch moh_ros arm.launch.py task:=pour_milk autostart:=false episodes:=1 &
          ros2 action send_goal /moh/run_task moh_interfaces/action/RunTask "{task: pour_milk, timeout: 20}"
          wait $!
      - name: Trials against this distribution's controllers
        run: |
          source install/setup.bash
          plugin=src/moh_ros/benchmarks/ros2_control/cycle_log
          rosdep install -y --from-paths $plugin --ignore-src
          venv/bin/python -m colcon build --base-paths $plugin
          source install/setup.bash
          trials() { venv/bin/python src/moh_ros/benchmarks/ros2_control/trials.py --gripper "$gripper" "$@"; }
          gripper=$([ "$ROS_DISTRO" = humble ] && echo gripper_command || echo parallel_gripper_command)
          trials pour stop deactivate freeze scaling goal --rates 100 500
          # At this rate a shared runner's jitter alone is over the acceleration target, as `floor` shows.
          trials floor pour stop deactivate freeze scaling --rates 1000 || echo "::warning::a target was missed at 1000 Hz"
          trials calls emergency grip
          if [ "$ROS_DISTRO" = jazzy ]; then gripper=gripper_command trials grip; fi
