<!-- A position-controlled arm of primitives, on the Franka Panda's published kinematics, ranges and torque limits. -->
<!-- After a change, write its URDF again: python -m moh_ros.sim.urdf > config/robots/sim.urdf -->
<mujoco>
  <default>
    <default class="arm">
      <geom type="capsule" contype="2" conaffinity="1" density="600" rgba=".92 .92 .94 1"/>
      <joint armature=".1" range="-2.8973 2.8973"/>
      <!-- kv / kp sets how far a joint trails its command: 30 ms. -->
      <position kp="4000" kv="120" forcerange="-87 87" inheritrange="1"/>
      <default class="wrist">
        <joint armature=".05"/>
        <position kp="400" kv="12" forcerange="-12 12"/>
      </default>
      <default class="hub">
        <geom type="cylinder" contype="0" conaffinity="0" mass="0" rgba=".2 .22 .26 1"/>
      </default>
      <default class="finger">
        <geom type="box" size=".011 .005 .028" pos="0 .005 .026" condim="4" friction="1.5 .02" priority="1"
              solref=".01 1" solimp=".97 .995 .001" rgba=".12 .13 .15 1"/>
        <joint type="slide" axis="0 1 0" range="0 .04" armature=".2"/>
        <position kp="1200" kv="36" forcerange="-30 30"/>
      </default>
    </default>
  </default>

  <worldbody>
    <!-- The base stands below the table top, or a side grasp would pass joint 6's limit. -->
    <body name="base" pos="0 0 -.3" childclass="arm">
      <geom class="hub" fromto="0 0 -.45 0 0 .14" size=".085"/>
      <body name="link1" pos="0 0 .333" gravcomp="1">
        <joint name="joint1"/>
        <geom fromto="0 0 -.19 0 0 0" size=".06"/>
        <body name="link2" quat="1 -1 0 0" gravcomp="1">
          <joint name="joint2" range="-1.7628 1.7628"/>
          <geom class="hub" size=".058 .07"/>
          <geom fromto="0 0 0 0 -.2 0" size=".052"/>
          <body name="link3" pos="0 -.316 0" quat="1 1 0 0" gravcomp="1">
            <joint name="joint3"/>
            <geom fromto="0 0 -.116 .0825 0 0" size=".05"/>
            <body name="link4" pos=".0825 0 0" quat="1 1 0 0" gravcomp="1">
              <joint name="joint4" range="-3.0718 -.0698"/>
              <geom class="hub" size=".054 .062"/>
              <geom fromto="0 0 0 -.0825 .11 0" size=".046"/>
              <body name="link5" pos="-.0825 .384 0" quat="1 -1 0 0" gravcomp="1">
                <joint name="joint5" class="wrist"/>
                <geom fromto="0 0 -.274 0 0 0" size=".04"/>
                <body name="link6" quat="1 1 0 0" gravcomp="1">
                  <joint name="joint6" class="wrist" range="-.0175 3.7525"/>
                  <geom class="hub" size=".044 .05"/>
                  <geom fromto="0 0 0 .088 0 0" size=".036"/>
                  <body name="link7" pos=".088 0 0" quat="1 1 0 0" gravcomp="1">
                    <joint name="joint7" class="wrist"/>
                    <geom fromto="0 0 0 0 0 .075" size=".036"/>
                    <geom class="hub" fromto="0 0 .085 0 0 .115" size=".038"/>
                    <body name="hand" pos="0 0 .107" euler="0 0 -.785398" gravcomp="1">
                      <geom type="box" size=".022 .058 .025" pos="0 0 .033"/>
                      <geom class="hub" type="box" size=".026 .016 .008" pos=".048 0 .016"/>
                      <camera name="wrist" pos=".07 0 .035" xyaxes="0 1 0 .92 0 .39" fovy="85"/>
                      <site name="grip" pos="0 0 .1034" group="3"/>
                      <body name="left_finger" pos="0 0 .0584" gravcomp="1">
                        <joint name="gripper" class="finger"/>
                        <geom class="finger"/>
                      </body>
                      <body name="right_finger" pos="0 0 .0584" quat="0 0 0 1" gravcomp="1">
                        <joint name="gripper_mirror" class="finger"/>
                        <geom class="finger"/>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <equality>
    <joint joint1="gripper" joint2="gripper_mirror" solref=".01 1" solimp=".97 .995 .001"/>
  </equality>

  <actuator>
    <position joint="joint1" class="arm"/>
    <position joint="joint2" class="arm"/>
    <position joint="joint3" class="arm"/>
    <position joint="joint4" class="arm"/>
    <position joint="joint5" class="wrist"/>
    <position joint="joint6" class="wrist"/>
    <position joint="joint7" class="wrist"/>
    <position joint="gripper" class="finger"/>
  </actuator>
</mujoco>
