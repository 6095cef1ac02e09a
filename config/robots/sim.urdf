<!-- Generated from moh_ros/sim/arm.xml by `python -m moh_ros.sim.urdf`. -->
<robot name="moh_sim">
  <link name="world" />
  <link name="base">
    <collision name="base_0">
      <origin xyz="0 0 -0.155" rpy="3.141592654 0 0" />
      <geometry>
        <cylinder radius="0.085" length="0.59" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 -0.155" rpy="3.141592654 0 0" />
      <geometry>
        <cylinder radius="0.085" length="0.59" />
      </geometry>
      <material name="base_0">
        <color rgba="0.2 0.22 0.26 1" />
      </material>
    </visual>
  </link>
  <joint name="base_mount" type="fixed">
    <parent link="world" />
    <child link="base" />
    <origin xyz="0 0 -0.3" rpy="0 0 0" />
  </joint>
  <link name="link1">
    <collision_checking>
      <capsule name="link1_0" />
    </collision_checking>
    <collision name="link1_0">
      <origin xyz="0 0 -0.095" rpy="3.141592654 0 0" />
      <geometry>
        <cylinder radius="0.06" length="0.19" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 -0.095" rpy="3.141592654 0 0" />
      <geometry>
        <cylinder radius="0.06" length="0.19" />
      </geometry>
      <material name="link1_0">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <visual>
      <origin xyz="0 0 -0.19" rpy="3.141592654 0 0" />
      <geometry>
        <sphere radius="0.06" />
      </geometry>
      <material name="link1_0">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <visual>
      <origin xyz="0 0 0" rpy="3.141592654 0 0" />
      <geometry>
        <sphere radius="0.06" />
      </geometry>
      <material name="link1_0">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
  </link>
  <joint name="joint1" type="revolute">
    <parent link="base" />
    <child link="link1" />
    <origin xyz="0 0 0.333" rpy="0 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-2.8973" upper="2.8973" effort="87" velocity="2.175" />
  </joint>
  <link name="link2">
    <collision name="link2_0">
      <origin xyz="0 0 0" rpy="0 0 0" />
      <geometry>
        <cylinder radius="0.058" length="0.14" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0" rpy="0 0 0" />
      <geometry>
        <cylinder radius="0.058" length="0.14" />
      </geometry>
      <material name="link2_0">
        <color rgba="0.2 0.22 0.26 1" />
      </material>
    </visual>
    <collision_checking>
      <capsule name="link2_1" />
    </collision_checking>
    <collision name="link2_1">
      <origin xyz="0 -0.1 0" rpy="-1.570796327 0 0" />
      <geometry>
        <cylinder radius="0.052" length="0.2" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 -0.1 0" rpy="-1.570796327 0 0" />
      <geometry>
        <cylinder radius="0.052" length="0.2" />
      </geometry>
      <material name="link2_1">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <visual>
      <origin xyz="0 0 0" rpy="-1.570796327 0 0" />
      <geometry>
        <sphere radius="0.052" />
      </geometry>
      <material name="link2_1">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <visual>
      <origin xyz="0 -0.2 0" rpy="-1.570796327 0 0" />
      <geometry>
        <sphere radius="0.052" />
      </geometry>
      <material name="link2_1">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
  </link>
  <joint name="joint2" type="revolute">
    <parent link="link1" />
    <child link="link2" />
    <origin xyz="0 0 0" rpy="-1.570796327 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-1.7628" upper="1.7628" effort="87" velocity="2.175" />
  </joint>
  <link name="link3">
    <collision_checking>
      <capsule name="link3_0" />
    </collision_checking>
    <collision name="link3_0">
      <origin xyz="0.04125 0 -0.058" rpy="3.141592654 -0.618207839 3.141592654" />
      <geometry>
        <cylinder radius="0.05" length="0.14234553" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0.04125 0 -0.058" rpy="3.141592654 -0.618207839 3.141592654" />
      <geometry>
        <cylinder radius="0.05" length="0.14234553" />
      </geometry>
      <material name="link3_0">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <visual>
      <origin xyz="0 0 -0.116" rpy="3.141592654 -0.618207839 3.141592654" />
      <geometry>
        <sphere radius="0.05" />
      </geometry>
      <material name="link3_0">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <visual>
      <origin xyz="0.0825 0 0" rpy="3.141592654 -0.618207839 3.141592654" />
      <geometry>
        <sphere radius="0.05" />
      </geometry>
      <material name="link3_0">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
  </link>
  <joint name="joint3" type="revolute">
    <parent link="link2" />
    <child link="link3" />
    <origin xyz="0 -0.316 0" rpy="1.570796327 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-2.8973" upper="2.8973" effort="87" velocity="2.175" />
  </joint>
  <link name="link4">
    <collision name="link4_0">
      <origin xyz="0 0 0" rpy="0 0 0" />
      <geometry>
        <cylinder radius="0.054" length="0.124" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0" rpy="0 0 0" />
      <geometry>
        <cylinder radius="0.054" length="0.124" />
      </geometry>
      <material name="link4_0">
        <color rgba="0.2 0.22 0.26 1" />
      </material>
    </visual>
    <collision_checking>
      <capsule name="link4_1" />
    </collision_checking>
    <collision name="link4_1">
      <origin xyz="-0.04125 0.055 0" rpy="1.570796327 0.643501109 0.643501109" />
      <geometry>
        <cylinder radius="0.046" length="0.1375" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="-0.04125 0.055 0" rpy="1.570796327 0.643501109 0.643501109" />
      <geometry>
        <cylinder radius="0.046" length="0.1375" />
      </geometry>
      <material name="link4_1">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <visual>
      <origin xyz="0 0 0" rpy="1.570796327 0.643501109 0.643501109" />
      <geometry>
        <sphere radius="0.046" />
      </geometry>
      <material name="link4_1">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <visual>
      <origin xyz="-0.0825 0.11 0" rpy="1.570796327 0.643501109 0.643501109" />
      <geometry>
        <sphere radius="0.046" />
      </geometry>
      <material name="link4_1">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
  </link>
  <joint name="joint4" type="revolute">
    <parent link="link3" />
    <child link="link4" />
    <origin xyz="0.0825 0 0" rpy="1.570796327 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-3.0718" upper="-0.0698" effort="87" velocity="2.175" />
  </joint>
  <link name="link5">
    <collision_checking>
      <capsule name="link5_0" />
    </collision_checking>
    <collision name="link5_0">
      <origin xyz="0 0 -0.137" rpy="3.141592654 0 0" />
      <geometry>
        <cylinder radius="0.04" length="0.274" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 -0.137" rpy="3.141592654 0 0" />
      <geometry>
        <cylinder radius="0.04" length="0.274" />
      </geometry>
      <material name="link5_0">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <visual>
      <origin xyz="0 0 -0.274" rpy="3.141592654 0 0" />
      <geometry>
        <sphere radius="0.04" />
      </geometry>
      <material name="link5_0">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <visual>
      <origin xyz="0 0 0" rpy="3.141592654 0 0" />
      <geometry>
        <sphere radius="0.04" />
      </geometry>
      <material name="link5_0">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
  </link>
  <joint name="joint5" type="revolute">
    <parent link="link4" />
    <child link="link5" />
    <origin xyz="-0.0825 0.384 0" rpy="-1.570796327 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-2.8973" upper="2.8973" effort="12" velocity="2.61" />
  </joint>
  <link name="link6">
    <collision name="link6_0">
      <origin xyz="0 0 0" rpy="0 0 0" />
      <geometry>
        <cylinder radius="0.044" length="0.1" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0" rpy="0 0 0" />
      <geometry>
        <cylinder radius="0.044" length="0.1" />
      </geometry>
      <material name="link6_0">
        <color rgba="0.2 0.22 0.26 1" />
      </material>
    </visual>
    <collision_checking>
      <capsule name="link6_1" />
    </collision_checking>
    <collision name="link6_1">
      <origin xyz="0.044 0 0" rpy="0 -1.570796327 0" />
      <geometry>
        <cylinder radius="0.036" length="0.088" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0.044 0 0" rpy="0 -1.570796327 0" />
      <geometry>
        <cylinder radius="0.036" length="0.088" />
      </geometry>
      <material name="link6_1">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <visual>
      <origin xyz="0 0 0" rpy="0 -1.570796327 0" />
      <geometry>
        <sphere radius="0.036" />
      </geometry>
      <material name="link6_1">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <visual>
      <origin xyz="0.088 0 0" rpy="0 -1.570796327 0" />
      <geometry>
        <sphere radius="0.036" />
      </geometry>
      <material name="link6_1">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
  </link>
  <joint name="joint6" type="revolute">
    <parent link="link5" />
    <child link="link6" />
    <origin xyz="0 0 0" rpy="1.570796327 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-0.0175" upper="3.7525" effort="12" velocity="2.61" />
  </joint>
  <link name="link7">
    <collision_checking>
      <capsule name="link7_0" />
    </collision_checking>
    <collision name="link7_0">
      <origin xyz="0 0 0.0375" rpy="3.141592654 0 0" />
      <geometry>
        <cylinder radius="0.036" length="0.075" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0.0375" rpy="3.141592654 0 0" />
      <geometry>
        <cylinder radius="0.036" length="0.075" />
      </geometry>
      <material name="link7_0">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <visual>
      <origin xyz="0 0 0" rpy="3.141592654 0 0" />
      <geometry>
        <sphere radius="0.036" />
      </geometry>
      <material name="link7_0">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <visual>
      <origin xyz="0 0 0.075" rpy="3.141592654 0 0" />
      <geometry>
        <sphere radius="0.036" />
      </geometry>
      <material name="link7_0">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <collision name="link7_1">
      <origin xyz="0 0 0.1" rpy="3.141592654 0 0" />
      <geometry>
        <cylinder radius="0.038" length="0.03" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0.1" rpy="3.141592654 0 0" />
      <geometry>
        <cylinder radius="0.038" length="0.03" />
      </geometry>
      <material name="link7_1">
        <color rgba="0.2 0.22 0.26 1" />
      </material>
    </visual>
  </link>
  <joint name="joint7" type="revolute">
    <parent link="link6" />
    <child link="link7" />
    <origin xyz="0.088 0 0" rpy="1.570796327 0 0" />
    <axis xyz="0 0 1" />
    <limit lower="-2.8973" upper="2.8973" effort="12" velocity="2.61" />
  </joint>
  <link name="hand">
    <collision name="hand_0">
      <origin xyz="0 0 0.033" rpy="0 0 0" />
      <geometry>
        <box size="0.044 0.116 0.05" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0 0.033" rpy="0 0 0" />
      <geometry>
        <box size="0.044 0.116 0.05" />
      </geometry>
      <material name="hand_0">
        <color rgba="0.92 0.92 0.94 1" />
      </material>
    </visual>
    <collision name="hand_1">
      <origin xyz="0.048 0 0.016" rpy="0 0 0" />
      <geometry>
        <box size="0.052 0.032 0.016" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0.048 0 0.016" rpy="0 0 0" />
      <geometry>
        <box size="0.052 0.032 0.016" />
      </geometry>
      <material name="hand_1">
        <color rgba="0.2 0.22 0.26 1" />
      </material>
    </visual>
  </link>
  <joint name="hand_mount" type="fixed">
    <parent link="link7" />
    <child link="hand" />
    <origin xyz="0 0 0.107" rpy="0 0 -0.785398" />
  </joint>
  <link name="left_finger">
    <collision name="left_finger_0">
      <origin xyz="0 0.005 0.026" rpy="0 0 0" />
      <geometry>
        <box size="0.022 0.01 0.056" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0.005 0.026" rpy="0 0 0" />
      <geometry>
        <box size="0.022 0.01 0.056" />
      </geometry>
      <material name="left_finger_0">
        <color rgba="0.12 0.13 0.15 1" />
      </material>
    </visual>
  </link>
  <joint name="gripper" type="prismatic">
    <parent link="hand" />
    <child link="left_finger" />
    <origin xyz="0 0 0.0584" rpy="0 0 0" />
    <axis xyz="0 1 0" />
    <limit lower="0" upper="0.04" effort="30" velocity="0.4" />
  </joint>
  <link name="right_finger">
    <collision name="right_finger_0">
      <origin xyz="0 0.005 0.026" rpy="0 0 0" />
      <geometry>
        <box size="0.022 0.01 0.056" />
      </geometry>
    </collision>
    <visual>
      <origin xyz="0 0.005 0.026" rpy="0 0 0" />
      <geometry>
        <box size="0.022 0.01 0.056" />
      </geometry>
      <material name="right_finger_0">
        <color rgba="0.12 0.13 0.15 1" />
      </material>
    </visual>
  </link>
  <joint name="gripper_mirror" type="prismatic">
    <parent link="hand" />
    <child link="right_finger" />
    <origin xyz="0 0 0.0584" rpy="0 0 3.141592654" />
    <axis xyz="0 1 0" />
    <limit lower="0" upper="0.04" effort="30" velocity="0.4" />
    <mimic joint="gripper" />
  </joint>
</robot>
